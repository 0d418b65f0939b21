package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"strconv"
	"time"
)

// serveWeb serves every name from one address, as a CDN does.
func serveWeb(folder string) {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "Paddock lab"}, DNSNames: []string{"allowed.test", "other.test", "*.allowed.test", "*.other.test"},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(1, 0, 0), IsCA: true, BasicConstraintsValid: true,
	}
	certificate := must(x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key))

	mux, block := http.NewServeMux(), make([]byte, 1<<20)
	mux.Handle("/", http.FileServer(http.Dir(folder)))
	mux.HandleFunc("/{$}", func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		fmt.Fprintln(w, "hello from", r.Host)
	})
	mux.HandleFunc("/ca.pem", func(w http.ResponseWriter, _ *http.Request) {
		_ = pem.Encode(w, &pem.Block{Type: "CERTIFICATE", Bytes: certificate})
	})
	mux.HandleFunc("/mebibytes/{count}", func(w http.ResponseWriter, r *http.Request) {
		count, _ := strconv.Atoi(r.PathValue("count"))
		w.Header().Set("Content-Length", strconv.Itoa(count*len(block)))
		for range count {
			if _, err := w.Write(block); err != nil {
				return
			}
		}
	})
	for port, secure := range map[int]bool{80: false, 8080: false, 443: true, 8443: true} {
		server, l := &http.Server{Handler: mux, ErrorLog: log.New(io.Discard, "", 0)}, listen(port)
		if secure {
			server.TLSConfig = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: key}}}
			if port == 8443 {
				// With this curve alone, most clients must send a second ClientHello.
				server.TLSConfig.CurvePreferences = []tls.CurveID{tls.CurveP384}
			}
			go func() { log.Fatal(server.ServeTLS(l, "", "")) }()
		} else {
			go func() { log.Fatal(server.Serve(l)) }()
		}
	}
}
