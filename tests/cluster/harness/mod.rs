//! A cluster of real processes on loopback, private to one test.
