// Spends 300 ms in one function, two calls below main.
package main

import "time"

var sink uint64

//go:noinline
func inner(steps int) {
	seed := sink
	for i := 0; i < steps; i++ {
		seed = seed*6364136223846793005 + 1
	}
	sink = seed
}

//go:noinline
func outer() {
	for start := time.Now(); time.Since(start) < 300*time.Millisecond; {
		inner(1000000)
	}
}

func main() {
	outer()
}
