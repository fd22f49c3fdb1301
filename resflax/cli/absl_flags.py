"""The flags that absl gives every JAX program: `--flagfile`, `--verbosity` and JAX's own."""

import logging as python_logging

from absl import flags, logging
from absl.logging import converter

from resflax.errors import UserError, first_line

HELP = """with any command:
  --flagfile=FILE           read flags from a file, one on each line
  --verbosity=LEVEL         -1 hides progress, 0 adds libraries' logs, 1 adds tracebacks
  --jax_NAME[=VALUE]        any of JAX's own flags, such as --jax_debug_nans and --jax_disable_jit"""


def consume(argv: list[str]) -> list[str]:
    """Act on absl's and JAX's flags, and return the other arguments."""
    try:
        argv = flags.FLAGS.read_flags_from_files(argv)
        # JAX defines its flags when it is imported, which `--help` and a config's mistakes need not wait for.
        has_jax_flags = any(word.startswith(("--jax", "--nojax")) for word in argv)
        if has_jax_flags:
            import jax

            if not jax.config.use_absl:
                jax.config.config_with_absl()
        flags.FLAGS["verbosity"].present = 0
        ours = [word for word in argv if word in ("-h", "--help")]  # absl's own --help may have been defined too.
        rest = flags.FLAGS(["resflax", *(word for word in argv if word not in ours)], known_only=True)[1:]
    except (flags.Error, UnicodeDecodeError) as error:
        raise UserError(first_line(error).removeprefix("ERROR:: ")) from error
    if has_jax_flags:
        jax.config.complete_absl_config(flags)
    if flags.FLAGS["verbosity"].present:
        logging.use_absl_handler()
        logging.set_verbosity(flags.FLAGS.verbosity)
        python_logging.getLogger("resflax").setLevel(converter.absl_to_standard(flags.FLAGS.verbosity))
    return ours + rest


def wants_tracebacks() -> bool:
    return logging.level_debug()
