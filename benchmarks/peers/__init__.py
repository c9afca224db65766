"""The programs that hoplab is compared with, and how engines talk to them."""
