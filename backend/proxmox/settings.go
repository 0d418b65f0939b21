package proxmox

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/net/http/httpguts"

	"paddock/backend/proxmox/internal/pve"
)

const defaultPool = "default"

// settings are Options with the environment and the defaults filled in.
type settings struct {
	Options
	subnets netip.Prefix
	servers []*server
	// addressTime is how long a guest may take to ask for its address, and
	// probeTime how long the firewall may take to come into force.
	addressTime, probeTime time.Duration
	// silenceTime is how long a guest agent may be silent, as it is during a reboot.
	silenceTime time.Duration
}

func readSettings(o Options) (*settings, error) {
	s := &settings{Options: o, addressTime: 45 * time.Second, probeTime: 45 * time.Second, silenceTime: 2 * time.Minute}
	var problems []error
	number := func(variable string, least, usual int) int {
		n, err := strconv.ParseInt(cmp.Or(os.Getenv(variable), strconv.Itoa(usual)), 10, 32)
		if err != nil || n < int64(least) {
			problems = append(problems, fmt.Errorf("%s is %q; set it to a whole number, at least %d", variable, os.Getenv(variable), least))
		}
		return int(n)
	}
	s.GatewayTemplate = cmp.Or(s.GatewayTemplate, os.Getenv("PADDOCK_PROXMOX_GATEWAY_TEMPLATE"))
	s.Mirror, s.Proxy = cmp.Or(s.Mirror, os.Getenv("PADDOCK_PROXMOX_MIRROR")), cmp.Or(s.Proxy, os.Getenv("PADDOCK_PROXMOX_PROXY"))
	s.Overcommit = cmp.Or(s.Overcommit, number("PADDOCK_PROXMOX_OVERCOMMIT", 1, 4))
	s.Lease = cmp.Or(s.Lease, time.Duration(number("PADDOCK_PROXMOX_LEASE", 10, 900))*time.Second)
	s.BootTime = cmp.Or(s.BootTime, time.Duration(number("PADDOCK_PROXMOX_BOOT_TIME", 1, 600))*time.Second)
	s.Subnets = cmp.Or(s.Subnets, os.Getenv("PADDOCK_PROXMOX_SUBNETS"), "10.216.0.0/14")
	if s.subnets, _ = netip.ParsePrefix(s.Subnets); !s.subnets.Addr().Is4() || !s.subnets.Addr().IsPrivate() || s.subnets.Bits() > 22 || s.subnets != s.subnets.Masked() {
		problems = append(problems, fmt.Errorf("PADDOCK_PROXMOX_SUBNETS is %q; set it to a private IPv4 range of a /22 or more, such as 10.216.0.0/14", s.Subnets))
	}

	var err error
	switch file := os.Getenv("PROXMOX_CONFIG_FILE"); {
	case len(s.Instances) > 0:
	case file != "":
		if s.Instances, err = readInstances(file); err != nil {
			err = fmt.Errorf("PROXMOX_CONFIG_FILE: %w", err)
		}
	case os.Getenv("PROXMOX_HOST") != "":
		s.Instances, err = instanceFromEnvironment(number("PROXMOX_PORT", 1, 8006))
	default:
		err = errors.New("no Proxmox server is named; set PROXMOX_HOST and PROXMOX_PASSWORD, or PROXMOX_CONFIG_FILE")
	}
	problems = append(problems, err)
	for _, instance := range s.Instances {
		if err := s.add(instance); err != nil {
			problems = append(problems, fmt.Errorf("the Proxmox instance %q: %w", cmp.Or(instance.ID, defaultPool), err))
		}
	}
	return s, errors.Join(problems...)
}

func instanceFromEnvironment(port int) ([]Instance, error) {
	i := Instance{
		Host: os.Getenv("PROXMOX_HOST"), Port: port, Node: os.Getenv("PROXMOX_NODE"),
		User: os.Getenv("PROXMOX_USER"), Realm: os.Getenv("PROXMOX_REALM"), Password: Secret(os.Getenv("PROXMOX_PASSWORD")),
		Token: Secret(os.Getenv("PADDOCK_PROXMOX_TOKEN")), CAFile: os.Getenv("PADDOCK_PROXMOX_CA_FILE"), Fingerprint: os.Getenv("PADDOCK_PROXMOX_FINGERPRINT"),
	}
	verify, err := strconv.ParseBool(cmp.Or(os.Getenv("PROXMOX_VERIFY_TLS"), "1"))
	if i.VerifyTLS = &verify; err != nil {
		return nil, fmt.Errorf("PROXMOX_VERIFY_TLS is %q; set it to 1 or 0", os.Getenv("PROXMOX_VERIFY_TLS"))
	}
	return []Instance{i}, nil
}

// readInstances never quotes the file, which holds secrets.
func readInstances(path string) ([]Instance, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var file struct{ Instances []Instance }
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(&file)
	if bad, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, fmt.Errorf("%s:%d: this is not valid JSON", path, 1+bytes.Count(text[:bad.Offset], []byte("\n")))
	} else if bad, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return nil, fmt.Errorf("%s:%d: %q has a value of the wrong kind", path, 1+bytes.Count(text[:bad.Offset], []byte("\n")), bad.Field)
	} else if err == nil && (len(file.Instances) == 0 || decoder.More()) {
		err = errors.New("it lists no instance, or goes on after the list")
	}
	if err != nil {
		return nil, fmt.Errorf(`%s: %w; write it as {"instances": [...]}, with the fields in docs/proxmox.md`, path, err)
	}
	return file.Instances, nil
}

var (
	plainName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)
	tokenForm = regexp.MustCompile(`^[^\s!]+@[^\s!]+![^\s=]+=\S+$`)
)

func (s *settings) add(i Instance) error {
	i.ID, i.Pool, i.Port, i.Node = cmp.Or(i.ID, defaultPool), cmp.Or(i.Pool, defaultPool), cmp.Or(i.Port, 8006), cmp.Or(i.Node, "proxmox")
	i.ImageStorage = cmp.Or(i.ImageStorage, os.Getenv("PROXMOX_IMAGE_STORAGE"), "local-lvm")
	i.FileStorage = cmp.Or(i.FileStorage, os.Getenv("PADDOCK_PROXMOX_FILE_STORAGE"), "local")
	i.Host = strings.Trim(i.Host, "[]")
	config := pve.Config{
		Address: net.JoinHostPort(i.Host, strconv.Itoa(i.Port)), Token: string(i.Token),
		User: cmp.Or(i.User, "root") + "@" + cmp.Or(i.Realm, "pam"), Password: string(i.Password),
		Fingerprint: i.Fingerprint, CAFile: i.CAFile, Insecure: i.VerifyTLS != nil && !*i.VerifyTLS,
		Headers: map[string]string{}, Patience: 2 * time.Minute, Wrap: s.wrap,
	}
	_, notAddress := netip.ParseAddr(i.Host)
	switch {
	case notAddress != nil && !plainName.MatchString(i.Host) || i.Port < 1 || i.Port > 65535:
		return errors.New("the host must be a bare name or address, and the port from 1 to 65535")
	case !plainName.MatchString(i.Node) || !plainName.MatchString(i.ImageStorage) || !plainName.MatchString(i.FileStorage):
		return errors.New("the names of the node and the storages may have only letters, digits and ._-")
	case i.Token == "" && i.Password == "":
		return errors.New("it has no credentials; set PROXMOX_PASSWORD or PADDOCK_PROXMOX_TOKEN, or password or token in the file")
	case i.Token != "" && !tokenForm.MatchString(string(i.Token)):
		return errors.New("the token is not of the form USER@REALM!ID=SECRET")
	case slices.ContainsFunc(s.servers, func(v *server) bool { return v.ID == i.ID }):
		return errors.New("another has the same instance_id")
	}
	for _, h := range i.Headers {
		name := http.CanonicalHeaderKey(h.Name)
		if !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(string(h.Value)) {
			return errors.New("an extra header has a name or value that HTTP does not allow")
		} else if name == "Cookie" || name == "Csrfpreventiontoken" || name == "Authorization" && i.Token != "" {
			return fmt.Errorf("the extra header %s would replace the login; remove it", name)
		}
		config.Headers[name] = string(h.Value)
	}
	client, err := pve.New(config)
	if err == nil {
		s.servers = append(s.servers, newServer(s, i, client))
	}
	return err
}
