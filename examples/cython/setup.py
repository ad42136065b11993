"""There is nothing to link: the extension finds pylca's functions when it is imported."""

from Cython.Build import cythonize
from setuptools import Extension, setup

import pylca

include = [pylca.get_include()]
extension = Extension("coder", ["coder.pyx"], include_dirs=include)
setup(name="coder", ext_modules=cythonize(extension, include_path=include))
