"""The Multi-View Perceptron (Zhu, Luo, Wang and Tang, NeurIPS 2014). Start with `network.py`."""
