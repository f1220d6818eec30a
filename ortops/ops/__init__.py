"""The operators, a package for each family. The registry imports a module when it is needed."""
