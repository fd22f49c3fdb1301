#!/bin/sh
# Prints the newest of the tested Pythons that is installed and can make a venv.
# Python 3.11 is held to an older JAX, which trains at under half the speed on a CPU.
for version in 3.13 3.12 3.11; do
  for python in "python$version" "${PYENV_ROOT:-$HOME/.pyenv}"/versions/"$version".*/bin/python; do
    if "$python" -c 'import ensurepip' 2>/dev/null; then
      echo "$python"
      exit
    fi
  done
done
echo python3
