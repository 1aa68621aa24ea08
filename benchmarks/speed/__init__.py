"""Time and memory of every public function, and of the targets that the project holds itself to."""
