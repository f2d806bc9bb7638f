// Two goroutines that hand a value back and forth, few enough times to be single-stepped.
package main

import (
	"runtime"
	"syscall"
)

var sink int

//go:noinline
func onPing() { sink++ }

//go:noinline
func onPong() { sink++ }

//go:noinline
func grow(depth int) int {
	var pad [128]int
	if depth > 0 {
		pad[depth] = grow(depth - 1)
	}
	return pad[sink&1]
}

//go:noinline
func answer(in, out chan int) {
	for value := range in {
		onPong()
		out <- value
	}
}

//go:noinline
func ponger(in, out chan int) { answer(in, out) }

//go:noinline
func ask(in, out chan int) {
	for i := 0; i < 3; i++ {
		out <- i
		<-in
		onPing()
	}
}

//go:noinline
func scenario() {
	pings, pongs := make(chan int), make(chan int)
	go ponger(pings, pongs)
	ask(pongs, pings)
	sink = grow(12)
	syscall.Exit(0)
}

func main() {
	runtime.Gosched() // Unlike the start-up, what follows may run on any thread.
	scenario()
}
