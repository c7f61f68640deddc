"""Our additions to HP-Capsule. The files that hold the paper do not import them."""
