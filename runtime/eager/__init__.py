"""NDArray, and the operators that run on it one by one."""
