"""What users define: immutable expressions and tensors, and the evaluator of their meaning."""
