package ability

// Inodes is a Resource that is counted in files. A disk that has none left is full, however many bytes it has free.
const Inodes Resource = "inodes"
