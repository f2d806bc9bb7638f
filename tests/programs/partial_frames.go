// Spends its time where a frame pointer does not lead to the caller: in prologues, in a function
// without a frame that is called through a pointer, on the system stack, in the signal handler,
// growing a stack, and being preempted.
package main

import (
	"runtime"
	"syscall"
	"time"
)

var sink uint64
var viaPointer = frameless

//go:noinline
func frameless(seed uint64) uint64 { return seed*6364136223846793005 + 1 }

//go:noinline
func framed(seed uint64) uint64 { return viaPointer(seed) + 1 }

//go:noinline
func calling() {
	for i := 0; i < 30000000; i++ {
		sink = framed(sink)
	}
}

//go:noinline
func signalling() {
	for i := 0; i < 3000; i++ {
		syscall.Tgkill(syscall.Getpid(), syscall.Gettid(), syscall.SIGURG)
	}
}

//go:noinline
func switching() {
	var statistics runtime.MemStats
	for i := 0; i < 3000; i++ {
		runtime.ReadMemStats(&statistics)
	}
}

//go:noinline
func deep(n int) int {
	var room [64]int
	room[n%64] = n
	if n == 0 {
		return 0
	}
	return deep(n-1) + room[3]
}

//go:noinline
func growing(done chan int) { done <- deep(40) }

func main() {
	go func() {
		for {
			runtime.GC()
			time.Sleep(time.Millisecond)
		}
	}()
	calling()
	signalling()
	switching()
	for i, done := 0, make(chan int); i < 3000; i++ {
		go growing(done)
		<-done
	}
}
