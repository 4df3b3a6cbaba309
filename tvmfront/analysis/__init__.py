"""The compiler's view of a program: normalised terms, a prover, and bounds-checked stages."""
