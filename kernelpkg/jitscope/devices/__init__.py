"""The devices that graphs run on."""
