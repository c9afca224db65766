"""What programs talk through: `comm`, the studied APIs, and the baselines."""
