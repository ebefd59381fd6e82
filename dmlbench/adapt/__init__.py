"""Adversarial discriminative domain adaptation (Tzeng et al., 2017), between MNIST and USPS."""
