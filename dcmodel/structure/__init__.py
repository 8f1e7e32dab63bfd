"""Reading a declaration: validate, split g - h, flatten, scale, recognise."""
