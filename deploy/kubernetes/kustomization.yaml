# docs/installing.md has the steps. Set the images, the URL, the Ingress's host and admission.yaml's issuer.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: salt
resources: [ca.yaml, gateway.yaml, master.yaml]
images:
  - {name: saltgate, newName: registry.example.com/saltgate, newTag: v1.0.0}
  - {name: salt-master, newName: registry.example.com/salt-master, newTag: "3007"}
configMapGenerator:
  - name: saltgate-ca
    literals: [URL=https://salt.example.com]
    files: [admission.yaml]
