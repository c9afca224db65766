"""The transports, by name. Importing this compiles nothing."""

TRANSPORTS = {"shm": "lock-free rings in memory shared between the engines of one host"}
DEFAULT_TRANSPORT = "shm"
