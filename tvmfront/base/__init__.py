"""What every layer uses: errors, limits, element types, targets and small helpers."""
