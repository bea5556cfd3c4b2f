package main

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/procfs"
)

// meter watches the CPU time and the memory of a server and of its children, which are its engine.
type meter struct {
	server   procfs.Proc
	children procfs.Procs
	peak     atomic.Int64
	stop     func()
}

// cpu is in seconds.
type cpu struct{ server, engine float64 }

func (c cpu) since(earlier cpu) cpu { return cpu{c.server - earlier.server, c.engine - earlier.engine} }

func startMeter(pid int) (*meter, error) {
	all, err := procfs.AllProcs()
	if err != nil {
		return nil, err
	}
	stopped := make(chan struct{})
	m := &meter{stop: sync.OnceFunc(func() { close(stopped) })}
	for _, p := range all {
		if stat, err := p.Stat(); err == nil && stat.PPID == pid {
			m.children = append(m.children, p)
		} else if p.PID == pid {
			m.server = p
		}
	}
	go func() {
		for {
			select {
			case <-stopped:
				return
			case <-time.After(50 * time.Millisecond):
				m.peak.Store(max(m.peak.Load(), m.memory()))
			}
		}
	}()
	return m, nil
}

// memory is the resident bytes of all the processes together.
func (m *meter) memory() (bytes int64) {
	for _, p := range append(procfs.Procs{m.server}, m.children...) {
		if stat, err := p.Stat(); err == nil {
			bytes += int64(stat.ResidentMemory())
		}
	}
	return bytes
}

func (m *meter) cpu() (used cpu) {
	stat, _ := m.server.Stat()
	used.server = stat.CPUTime()
	for _, p := range m.children {
		stat, _ := p.Stat()
		used.engine += stat.CPUTime()
	}
	return used
}
