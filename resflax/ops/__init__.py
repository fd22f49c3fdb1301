"""Pure functions, each beside its hand-derived backward.

Every pair has the same form:

    y = op(*inputs, **options)
    gradients = op_backward(dy, *inputs, **options)

`dy` is the gradient of the loss with respect to `y`. The backward returns the gradient with respect to each
floating-point input, as a tuple if there are several. It recomputes what it needs from the inputs; under `jax.jit`
the compiler shares that work with the forward pass.
"""
