"""The compiled driver: collection, replay and learning in one program, on the device."""
