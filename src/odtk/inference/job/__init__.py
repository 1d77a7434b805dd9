"""The work of `odtk infer`."""
