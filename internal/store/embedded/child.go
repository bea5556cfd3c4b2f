package embedded

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"syscall"

	"github.com/ebitengine/purego"
)

// childName is the argv[0] that turns any binary importing this package into the engine.
// The library's path follows it, then ClickHouse's own arguments.
const childName = "backstep-engine"

// The files that the child inherits after its standard three.
const (
	lifelineFD = 3 + iota // reaches EOF when the parent is gone
	portsFD               // the engine writes the ports it listens on
	_                     // the lock on the data, held until the child is gone
)

func init() {
	if len(os.Args) < 2 || os.Args[0] != childName {
		return
	}
	status := 0
	if err := runChild(os.Args[1], os.Args[2:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		status = 1
	}
	syscall.Exit(status)
}

// runChild runs clickhouse-local until it is told to exit or the parent dies.
func runChild(library string, args []string) error {
	runtime.LockOSThread()
	// Service managers signal every process of a service. The engine must outlast the parent's drain.
	signal.Ignore(syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	_ = os.WriteFile("/proc/self/comm", []byte(childName), 0) // the name that top shows on Linux
	go func() {
		_, _ = io.Copy(io.Discard, os.NewFile(lifelineFD, "lifeline"))
		syscall.Exit(1)
	}()

	handle, err := purego.Dlopen(library, purego.RTLD_NOW)
	if err != nil {
		return fmt.Errorf("load the engine's library: %w", err)
	}
	var (
		setSignalHandlers func(enabled int32)
		run               func(argc int32, argv **byte) uintptr
		resultError       func(result uintptr) string
	)
	for name, function := range map[string]any{
		"chdb_set_signal_handlers_enabled": &setSignalHandlers,
		"chdb_query_cmdline":               &run,
		"chdb_result_error":                &resultError,
	} {
		symbol, err := purego.Dlsym(handle, name)
		if err != nil {
			return fmt.Errorf("%s is not %s %s: %w", library, libraryName, libraryVersion, err)
		}
		purego.RegisterFunc(function, symbol)
	}
	argv, err := syscall.SlicePtrFromStrings(append([]string{"clickhouse"}, args...))
	if err != nil {
		return err
	}
	setSignalHandlers(0)
	result := run(int32(len(argv)-1), &argv[0]) //nolint:gosec // There are a few arguments.
	runtime.KeepAlive(argv)
	if result != 0 {
		if message := resultError(result); message != "" {
			return errors.New(message)
		}
	}
	return nil
}
