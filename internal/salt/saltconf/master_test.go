package saltconf

import (
	"fmt"
	"testing"
)

func TestTheBridgeFindsTheMastersSockets(t *testing.T) {
	for text, want := range map[string]string{
		"": "127.0.0.1:4506 127.0.0.1:4505 exposed=true",
		"interface: 127.0.0.1\nret_port: '4706'\npublish_port: \"4705\"": "127.0.0.1:4706 127.0.0.1:4705 exposed=false",
		"interface: '::'":      "[::1]:4506 [::1]:4505 exposed=true",
		"interface: 192.0.2.1": "192.0.2.1:4506 192.0.2.1:4505 exposed=true",
		"transport: ws\ntransport_opts: {zeromq: {interface: 127.0.0.1, publish_port: 4705, ret_port: 4706, sock_dir: /c}}": "" +
			"127.0.0.1:4706 127.0.0.1:4705 exposed=false",
	} {
		m, err := LoadMaster(files{"master": text}.write(t))
		if got := fmt.Sprintf("%s %s exposed=%t", m.RequestAddr, m.PublishAddr, m.Exposed); got != want || err != nil {
			t.Errorf("%q gave %s, %v", text, got, err)
		}
	}
}

func TestRootDirComesBeforeEveryPathOnce(t *testing.T) {
	for text, want := range map[string][3]string{
		"":                {"/etc/salt/pki/master/minions", "/var/cache/salt/master", "/var/run/salt/master/master_event_pub.ipc"},
		"root_dir: /srv/": {"/srv/etc/salt/pki/master/minions", "/srv/var/cache/salt/master", "/srv/var/run/salt/master/master_event_pub.ipc"},
		"root_dir: /srv\npki_dir: /srv/pki\ncachedir: /srv2\nsock_dir: run": {"/srv/pki/minions", "/srv/srv2", "/srv/run/master_event_pub.ipc"},
		"pki_dir: /p\ncachedir: /c\nipc_mode: tcp\ntcp_master_pub_port: 9":  {"/p/minions", "/c", "127.0.0.1:9"},
	} {
		m, err := LoadMaster(files{"master": text}.write(t))
		if got := [3]string{m.KeyDir, m.CacheDir, m.EventAddr}; got != want || err != nil {
			t.Errorf("%q gave %q, %v", text, got, err)
		}
	}
}
