"""Find the files of an output folder, and change them safely while other processes do too."""
