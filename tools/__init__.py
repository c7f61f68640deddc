"""Scripts that train the shipped weights. They are not installed with the package."""
