"""Atomics, the clock, copies, waits and compilation: the only LLVM IR and libc in hoplab."""
