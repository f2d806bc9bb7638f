// Times a call that grows its stack and may go on in another thread. For the tests of triggers.
package main

import (
	"fmt"
	"time"
)

//go:noinline
func handle(id int, pause time.Duration) int {
	var room [16384]int
	room[id%len(room)] = id
	time.Sleep(pause)
	return room[0]
}

func main() {
	done := make(chan int)
	for id := 0; id < 20; id++ {
		go func(id int) { done <- handle(id, time.Millisecond) }(id)
		<-done
	}
	handle(777, 400*time.Millisecond)
	fmt.Println("done")
}
