package dreamd_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"example.com/dreamd"
	"example.com/dreamd/internal/sidecar"
)

func write(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file")
	wantError(t, os.WriteFile(path, []byte(content), 0o600), nil)
	return path
}

func asOnWindows(t *testing.T, path string) string {
	return write(t, "\ufeff"+strings.ReplaceAll(string(must(os.ReadFile(path))(t)), "\n", "\r\n"))
}

// selfSigned makes a certificate for 127.0.0.1 that is its own authority.
func selfSigned(t *testing.T) (certPath, keyPath string) {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(t)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: newID()}, IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour), IsCA: true, BasicConstraintsValid: true,
	}
	save := func(kind string, der []byte) string {
		return write(t, string(pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})))
	}
	return save("CERTIFICATE", must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))(t)),
		save("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(key))(t))
}

// reach calls the sidecar that the variables and options name.
func reach(t *testing.T, options ...dreamd.ClientOption) error {
	client := must(dreamd.NewClient(append(options, dreamd.WithRetryFor(0))...))(t)
	defer client.Close()
	session := client.Session("s")
	return errors.Join(errorOf(session.Append(t.Context(), user("Hi"))), session.Export(t.Context(), io.Discard))
}

func TestTokenOnAUnixSocketComesFromOptionsBeforeVariables(t *testing.T) {
	const token = "a-token-for-this-test"
	folder := must(os.MkdirTemp("", "dreamd"))(t) // the test's own folder is too long a path for a socket
	defer os.RemoveAll(folder)
	t.Setenv("DREAMD_ADDRESS", sidecar.StartFor(t, "--listen", "unix:"+folder+"/socket", "--token", token).Address)
	wantError(t, reach(t), dreamd.ErrUnauthenticated)
	wantError(t, reach(t, dreamd.WithToken(token)), nil)

	file := asOnWindows(t, write(t, token+"\n\n"))
	t.Setenv("DREAMD_TOKEN_FILE", file)
	wantError(t, reach(t), nil)
	wantError(t, reach(t, dreamd.WithToken("")), dreamd.ErrUnauthenticated)

	t.Setenv("DREAMD_TOKEN", "wrong")
	wantError(t, reach(t), dreamd.ErrUnauthenticated)
	wantError(t, reach(t, dreamd.WithTokenFile(file)), nil)
}

func TestMutualTLSChecksBothSides(t *testing.T) {
	serverCert, serverKey := selfSigned(t)
	clientCert, clientKey := selfSigned(t)
	own := sidecar.StartFor(t, "--tls-cert", serverCert, "--tls-key", serverKey, "--tls-client-ca", clientCert)
	t.Setenv("DREAMD_ADDRESS", own.Address)
	t.Setenv("DREAMD_TLS_CA", asOnWindows(t, serverCert))
	t.Setenv("DREAMD_TLS_CLIENT_CERT", asOnWindows(t, clientCert))
	t.Setenv("DREAMD_TLS_CLIENT_KEY", asOnWindows(t, clientKey))
	wantError(t, reach(t), nil)
	wantError(t, reach(t, dreamd.WithTLSCA(clientCert)), dreamd.ErrUnavailable)
	wantError(t, reach(t, dreamd.WithTLSClientCert("", "")), dreamd.ErrUnavailable)
}

func TestBadOptionIsRefusedByName(t *testing.T) {
	text := write(t, "secret")
	for want, option := range map[string]dreamd.ClientOption{
		"is a URL":        dreamd.WithAddress("http://" + shared.Address),
		"timeout":         dreamd.WithTimeout(0),
		"printable ASCII": dreamd.WithToken("secret\nsecret"),
		"is empty":        dreamd.WithTokenFile(write(t, "\n")),
		"cannot read":     dreamd.WithTokenFile(text + "-missing"),
		"not a PEM file":  dreamd.WithTLSCA(text),
		"needs both":      dreamd.WithTLSClientCert(text, ""),
		"with the key":    dreamd.WithTLSClientCert(text, text),
	} {
		_, err := dreamd.NewClient(option)
		if !errors.Is(err, dreamd.ErrInvalidInput) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v, want an error with %q and without the secret", err, want)
		}
	}
}
