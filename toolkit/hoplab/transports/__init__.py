"""Moving bytes between engines. An API adds meaning to them."""
