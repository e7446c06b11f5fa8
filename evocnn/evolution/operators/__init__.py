"""Selection, variation, vaccination, tabu memory and novelty search."""
