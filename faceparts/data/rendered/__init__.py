"""The default data sets: faces rendered from the MakeHuman head in the `anny` package."""
