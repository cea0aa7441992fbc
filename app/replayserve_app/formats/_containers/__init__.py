"""Access to HDF5, NumPy, zip, CSV and image files, and to folders, without regard to what the data means."""
