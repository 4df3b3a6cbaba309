"""From a schedule to loop IR that uses only primitive operations. One pass a file."""
