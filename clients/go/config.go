package dreamd

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"os"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
)

const (
	defaultAddress = "127.0.0.1:50051"
	byteOrderMark  = "\ufeff"
)

// ClientOption changes how a client connects. One that is given an empty string turns its variable off.
type ClientOption func(*config)

// WithAddress names the sidecar as HOST:PORT or unix:PATH. The default is DREAMD_ADDRESS, or else 127.0.0.1:50051.
func WithAddress(address string) ClientOption {
	return func(c *config) { c.address = cmp.Or(address, defaultAddress) }
}

// WithToken sets the token that the sidecar asks for. The default is DREAMD_TOKEN.
func WithToken(token string) ClientOption {
	return func(c *config) { c.token, c.tokenFile = token, "" }
}

// WithTokenFile reads the token from a file, once. The default is DREAMD_TOKEN_FILE.
func WithTokenFile(path string) ClientOption {
	return func(c *config) { c.token, c.tokenFile = "", path }
}

// WithTLSCA turns TLS on, trusting the authority in a PEM file. The default is DREAMD_TLS_CA.
func WithTLSCA(path string) ClientOption {
	return func(c *config) { c.caFile = path }
}

// WithTLSClientCert names the PEM files for mutual TLS. The defaults are DREAMD_TLS_CLIENT_CERT and
// DREAMD_TLS_CLIENT_KEY.
func WithTLSClientCert(certPath, keyPath string) ClientOption {
	return func(c *config) { c.certFile, c.keyFile = certPath, keyPath }
}

// WithTimeout limits a request, with its wait for a turn and its retries, if its context has no deadline. The default
// is 30 seconds. Streams have no such limit.
func WithTimeout(timeout time.Duration) ClientOption {
	return func(c *config) { c.timeout = timeout }
}

// WithRetryFor sets how long an outage is ridden out. The default is 15 seconds; 0 turns retries off.
func WithRetryFor(duration time.Duration) ClientOption {
	return func(c *config) { c.retryFor = duration }
}

// WithDialOptions adds gRPC options after the client's own, such as tracing or other transport credentials.
func WithDialOptions(options ...grpc.DialOption) ClientOption {
	return func(c *config) { c.dialing = append(c.dialing, options...) }
}

type config struct {
	address                   string
	token, tokenFile          string
	caFile, certFile, keyFile string
	timeout, retryFor         time.Duration
	dialing                   []grpc.DialOption
}

func configFromEnvironment() config {
	return config{
		address:   cmp.Or(os.Getenv("DREAMD_ADDRESS"), defaultAddress),
		token:     os.Getenv("DREAMD_TOKEN"),
		tokenFile: os.Getenv("DREAMD_TOKEN_FILE"),
		caFile:    os.Getenv("DREAMD_TLS_CA"),
		certFile:  os.Getenv("DREAMD_TLS_CLIENT_CERT"),
		keyFile:   os.Getenv("DREAMD_TLS_CLIENT_KEY"),
		timeout:   30 * time.Second,
		retryFor:  15 * time.Second,
	}
}

func (c *config) check() error {
	switch {
	case strings.HasPrefix(c.address, "http://"), strings.HasPrefix(c.address, "https://"):
		return invalid("the address is a URL, but must be HOST:PORT or unix:PATH")
	case c.timeout <= 0 || c.retryFor < 0:
		return invalid("the timeout must be above 0, and the time for retries at least 0")
	case (c.certFile == "") != (c.keyFile == ""):
		return invalid("mutual TLS needs both a client certificate and its key")
	}
	return nil
}

func (c *config) transport() (credentials.TransportCredentials, error) {
	if c.caFile == "" && c.certFile == "" {
		return insecure.NewCredentials(), nil
	}
	var settings tls.Config
	if c.caFile != "" {
		authority, err := readText(c.caFile, "TLS authority")
		if err != nil {
			return nil, err
		}
		settings.RootCAs = x509.NewCertPool()
		if !settings.RootCAs.AppendCertsFromPEM([]byte(authority)) {
			return nil, invalid("the TLS authority %s is not a PEM file", c.caFile)
		}
	}
	if c.certFile != "" {
		cert, certErr := readText(c.certFile, "TLS client certificate")
		key, keyErr := readText(c.keyFile, "TLS client key")
		if err := cmp.Or(certErr, keyErr); err != nil {
			return nil, err
		}
		pair, err := tls.X509KeyPair([]byte(cert), []byte(key))
		if err != nil {
			return nil, invalid("cannot use the TLS client certificate %s with the key %s: %v", c.certFile, c.keyFile, err)
		}
		settings.Certificates = []tls.Certificate{pair}
	}
	return credentials.NewTLS(&settings), nil
}

func (c *config) bearer() (bearer, error) {
	token := strings.TrimSpace(c.token)
	if token == "" && c.tokenFile != "" {
		text, err := readText(c.tokenFile, "token file")
		if err != nil {
			return "", err
		}
		if token = strings.TrimSpace(text); token == "" {
			return "", invalid("the token file %s is empty", c.tokenFile)
		}
	}
	if strings.ContainsFunc(token, func(r rune) bool { return r < ' ' || r > '~' }) {
		return "", invalid("the token must be one line of printable ASCII")
	}
	return bearer(token), nil
}

func readText(path, what string) (string, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return "", invalid("cannot read the %s: %v", what, err)
	}
	return strings.TrimPrefix(string(content), byteOrderMark), nil
}

// bearer sends a token with each call, also without TLS, as a sidecar on loopback has none.
type bearer string

func (b bearer) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return map[string]string{"authorization": "Bearer " + string(b)}, nil
}

func (bearer) RequireTransportSecurity() bool { return false }
