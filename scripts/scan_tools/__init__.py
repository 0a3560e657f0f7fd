"""Makes the data in src/tfsetup/scan/data."""
