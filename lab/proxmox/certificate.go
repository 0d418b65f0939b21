package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"time"
)

// certificate makes an authority, which it writes to a file, and the node's certificate from it.
func certificate(authorityFile string) tls.Certificate {
	from := time.Now().Add(-time.Hour)
	until := time.Now().AddDate(1, 0, 0)
	signer := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	authority := &x509.Certificate{
		Subject: pkix.Name{CommonName: "The lab's Proxmox authority"}, NotBefore: from, NotAfter: until,
		IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign,
	}
	signed := must(x509.CreateCertificate(rand.Reader, authority, authority, signer.Public(), signer))
	mustSucceed(os.WriteFile(authorityFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: signed}), 0o644))
	leaf := &x509.Certificate{
		Subject: pkix.Name{CommonName: nodeName}, NotBefore: from, NotAfter: until,
		DNSNames: []string{nodeName}, IPAddresses: []net.IP{net.ParseIP(nodeAddress)},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	own := must(x509.CreateCertificate(rand.Reader, leaf, must(x509.ParseCertificate(signed)), key.Public(), signer))
	return tls.Certificate{Certificate: [][]byte{own}, PrivateKey: key}
}
