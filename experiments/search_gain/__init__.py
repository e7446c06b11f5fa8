"""What the search adds to its baselines, and the learning curves that its fitness is fitted to."""
