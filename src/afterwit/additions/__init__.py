"""What afterwit adds to the papers. Each addition is a subclass that overrides a method or two."""
