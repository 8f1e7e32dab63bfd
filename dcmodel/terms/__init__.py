"""What users declare: penalties, losses, and the atoms that carry them."""
