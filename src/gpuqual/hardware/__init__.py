"""What the hardware can do: the catalogue of models, and the ceiling formulas."""
