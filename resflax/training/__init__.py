"""The training state, the compiled steps and the loop around them."""
