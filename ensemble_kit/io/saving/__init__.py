"""The parts of a model file: the container, the description of the objects, and the checks on loading."""
