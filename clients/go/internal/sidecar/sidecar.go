// Package sidecar runs the repository's own `dreamd serve` for tests. It needs `make install`.
package sidecar

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
)

// Sidecar is a running server.
type Sidecar struct {
	Address string
	flags   []string
	process *exec.Cmd
}

// ClearEnvironment keeps the developer's own settings from the servers and clients under test.
func ClearEnvironment() {
	for _, variable := range os.Environ() {
		if strings.HasPrefix(variable, "DREAMD_") || strings.HasPrefix(variable, "OPENAI_") {
			name, _, _ := strings.Cut(variable, "=")
			os.Unsetenv(name)
		}
	}
}

// Start runs a sidecar on a free port, with the memory store unless the flags say otherwise.
func Start(flags ...string) (*Sidecar, error) {
	defaults := []string{
		"serve", "--listen", "127.0.0.1:0", "--ops-listen", "127.0.0.1:0", "--store", "memory", "--tokenizer", "estimate",
	}
	sidecar := &Sidecar{flags: append(defaults, flags...)}
	return sidecar, sidecar.start()
}

// StartFor runs a sidecar until the test ends.
func StartFor(t testing.TB, flags ...string) *Sidecar {
	t.Helper()
	sidecar, err := Start(flags...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(sidecar.Kill)
	return sidecar
}

func (s *Sidecar) start() error {
	_, here, _, _ := runtime.Caller(0)
	s.process = exec.Command(filepath.Join(here, "../../../../../.venv/bin/dreamd"), s.flags...)
	var log strings.Builder
	s.process.Stderr = &log
	banner, err := s.process.StdoutPipe()
	if err != nil {
		return err
	}
	if err := s.process.Start(); err != nil {
		return fmt.Errorf("%w; run `make install` first", err)
	}
	if _, err := fmt.Fscanf(bufio.NewReader(banner), "dreamd listening on %s", &s.Address); err != nil {
		s.Kill()
		return fmt.Errorf("dreamd did not start: %s", &log)
	}
	return nil
}

// Kill ends the sidecar as a crash would.
func (s *Sidecar) Kill() {
	s.process.Process.Kill()
	s.process.Wait()
}

// Restart kills the sidecar and starts it again at the same address.
func (s *Sidecar) Restart() error {
	s.Kill()
	s.flags = append(s.flags, "--listen", s.Address)
	return s.start()
}
