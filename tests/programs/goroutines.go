// Grows its goroutines' stacks, which moves them.
package main

import "fmt"

func descend(depth int) int {
	if depth == 0 {
		return 0
	}
	return descend(depth-1) + depth
}

func main() {
	sums := make(chan int)
	for i := 0; i < 8; i++ {
		go func() { sums <- descend(100000) }()
	}
	for i := 0; i < 8; i++ {
		fmt.Println(<-sums)
	}
}
