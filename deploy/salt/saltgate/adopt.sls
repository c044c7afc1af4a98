# Moves the minion behind Saltgate. docs/adopting.md lists the pillar.

{%- set pillar_key = salt['pillar.get'] %}
{%- set url = pillar_key('saltgate:url') %}
{%- set root = pillar_key('saltgate:root') %}
{%- set binary = pillar_key('saltgate:binary', '/usr/local/bin/saltgate-shim') %}
{%- set state_dir = pillar_key('saltgate:dir', '/var/lib/saltgate-shim') %}
{%- set join = [
  binary, 'join', '--adopt', '--url', url, '--root', root,
  '--fleet', pillar_key('saltgate:fleet', 'default'),
  '--dir', state_dir,
  '--minion-config', salt['file.dirname'](opts['conf_file']),
] + pillar_key('saltgate:join_flags', []) %}

saltgate-pillar:
  test.check_pillar:
    - string:
      - saltgate:url
      - saltgate:root

saltgate-binary:
  file.managed:
    - name: {{ binary | json }}
    - source: {{ pillar_key('saltgate:source', 'salt://saltgate/files/saltgate-shim-' ~ grains['cpuarch']) | json }}
    - source_hash: {{ pillar_key('saltgate:source_hash') | json }}
    - mode: '0755'
    - makedirs: True
    - show_changes: False
    # A program that is in use is replaced only by saltgate.upgrade, which can roll it back.
    - replace: {{ not salt['file.file_exists'](state_dir ~ '/cert.pem') }}
    - require:
      - test: saltgate-pillar

saltgate-unit:
  file.managed:
    - name: {{ (pillar_key('saltgate:unit_dir', '/etc/systemd/system') ~ '/saltgate-shim.service') | json }}
    - source: salt://{{ tpldir }}/saltgate-shim.service.jinja
    - template: jinja
    - context:
        binary: {{ binary | json }}
        state_dir: {{ state_dir | json }}
    - mode: '0644'
    - makedirs: True
    - require:
      - file: saltgate-binary

# The deadline runs from here, and the shim waits for this run to end: so, last.
saltgate-join:
  cmd.run:
    - name: {{ join | map('string') | map('quote') | join(' ') | json }}
    - creates: {{ (state_dir ~ '/cert.pem') | json }}
    - order: last
    - require:
      - file: saltgate-unit

# The shim restarts the minion. If this run did, its return would be lost.
saltgate-service:
  service.running:
    - name: saltgate-shim
    - enable: True
    - order: last
    - require:
      - cmd: saltgate-join
    - watch:
      - file: saltgate-binary
      - file: saltgate-unit
