"""LeNet-5 (LeCun et al. 1998), and the second-order method that trained it."""
