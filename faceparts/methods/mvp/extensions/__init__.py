"""Our additions to the Multi-View Perceptron. The paper's files do not import them."""
