# Upgrades the minion's shim, and fails if that is rolled back. docs/upgrades.md lists the pillar.

{%- set pillar_key = salt['pillar.get'] %}
{%- set source = pillar_key('saltgate:source', 'salt://saltgate/files/saltgate-shim-' ~ grains['cpuarch']) %}
{%- set program = salt['cp.cache_file'](source) %}
{%- set own_copy = salt['environ.get']('ProgramFiles') ~ '\\Saltgate\\saltgate-shim.exe' if grains['kernel'] == 'Windows' else '/opt/saltgate/bin/saltgate-shim' %}
{%- set binary = pillar_key('saltgate:binary', own_copy if salt['file.file_exists'](own_copy) else 'saltgate-shim') %}
{%- set given_hash = pillar_key('saltgate:source_hash') | replace('sha256=', '') %}

saltgate-upgrade:
{%- if not program %}
  test.fail_without_changes:
    - name: {{ (source ~ ' was not found. Put the new program there, or set the pillar saltgate:source.') | json }}
{%- elif not given_hash and not source.startswith('salt://') %}
  test.fail_without_changes:
    - name: A program that does not come from the master needs the pillar saltgate:source_hash.
{%- else %}
  {%- set upgrade = [binary, 'upgrade', program, '--json', '--sha256', given_hash or salt['hashutil.digest_file'](program, 'sha256')] %}
  {%- for flag in ['dir', 'deadline'] if pillar_key('saltgate:' ~ flag) %}
    {%- do upgrade.extend(['--' ~ flag, pillar_key('saltgate:' ~ flag) | string]) %}
  {%- endfor %}
  cmd.run:
    - name: {{ (('"' ~ upgrade | join('" "') ~ '"') if grains['kernel'] == 'Windows' else upgrade | map('quote') | join(' ')) | json }}
    - stateful: True
    - order: last
{%- endif %}
