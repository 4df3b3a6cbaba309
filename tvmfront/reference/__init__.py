"""What a program means: an interpreter in NumPy that shares no code with the compiler."""
